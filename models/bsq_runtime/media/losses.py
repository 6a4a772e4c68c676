"""The names of what several formats can hold beside a picture, and bsq does not keep."""

GAIN_MAP = "HDR gain map dropped"
VIDEO = "motion photo's video dropped"
DEPTH_MAP = "depth map or matte dropped"
PICTURES = "further pictures dropped"

"""The networks between pixels and latents."""

"""How `bsq` starts and ends."""

import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

from bsq.cli.arguments import build_parser
from bsq.cli.progress import say
from bsq.client import Client
from bsq_runtime.errors import Error, InvalidArgument
from bsq_runtime.options import Options, declared

_CLIENT_ARGUMENTS = ("model", "threads", "device", "timeout", "token", "insecure")


def main() -> NoReturn:
    parser = build_parser()
    arguments = parser.parse_args()
    for stop in filter(None, (signal.SIGTERM, getattr(signal, "SIGHUP", None))):
        if signal.getsignal(stop) != signal.SIG_IGN:  # as `nohup` leaves it
            signal.signal(stop, signal.default_int_handler)  # so that partial files are removed
    try:
        command = import_module(f"bsq.cli.{arguments.module}")
        try:
            if hasattr(command, "prepare"):
                command.prepare(arguments)
            names = declared(arguments.operation).keys() - {"model"}
            given = {name: getattr(arguments, name, None) for name in sorted(names)}
            arguments.options = Options.of(arguments.operation, given)
        except InvalidArgument as error:
            parser.error(str(error))
        settings = {name: getattr(arguments, name) for name in _CLIENT_ARGUMENTS}
        client = Client(arguments.server, tls=arguments.tls_ca or arguments.tls, **settings)
        status = command.run(client, arguments)
        sys.stdout.flush()
    except Error as error:
        say(f"bsq: {error}")
        status = 1
    except KeyboardInterrupt:
        say("bsq: interrupted")
        status = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    sys.exit(status)

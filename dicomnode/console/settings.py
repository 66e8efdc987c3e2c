"""The `[console]` table of the configuration file."""

from dicomnode.service.settings import Port, Section


class ConsoleSettings(Section):
    host: str = "127.0.0.1"
    port: Port = 8080

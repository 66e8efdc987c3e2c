"""`mediastinode check`: try the configuration before a study depends on it."""

import typer

from dicomnode.cli import site


def check(
    config: site.Config = None, data_dir: site.DataDir = None, send_to: site.SendTo = None
) -> None:
    """Test the configuration, the models, the disk and each peer. Exits 1 if any test fails."""
    from dicomnode.service.checks import Check, run_checks

    def show(result: Check) -> bool:
        word, colour = ("ok    ", "green") if result.passed else ("FAILED", "red")
        typer.echo(f"{typer.style(word, fg=colour)} {result.subject}: {result.detail}")
        return result.passed

    settings = site.load(config, data_dir, send_to)
    kept = "" if settings.destinations else "; no destination, so results stay in the console"
    show(Check("configuration", True, f"{config or 'the defaults'}{kept}"))
    if [show(result) for result in run_checks(settings, settings.console.tls)].count(False):
        raise typer.Exit(1)

"""Show versions, devices and directories, and what to do about anything that is missing."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nbmlm_fairseq.errors import NbmlmError


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--user-dir", action="store_true", help="print only the user directory, for fairseq's flag of that name")
    add("--config-dir", action="store_true", help="print only the directory of the Hydra configs")


def run(args: Namespace) -> None:
    from nbmlm_fairseq.workflows.doctor import examine
    from nbmlm_fairseq.workflows.launch import PACKAGE

    if args.user_dir or args.config_dir:
        print(PACKAGE if args.user_dir else PACKAGE / "config")
        return
    broken = []
    for finding in examine():
        print(
            f"{finding.name:<18}{finding.state}" + f"\n{'':<18}-> {finding.advice}" * bool(finding.advice), flush=True
        )
        broken += [finding.name] * finding.broken
    if broken:
        raise NbmlmError(f"{', '.join(broken)} will not work. See above.")

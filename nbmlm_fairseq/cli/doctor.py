"""Show versions, devices and directories, and what to do about anything that is missing."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nbmlm_fairseq.errors import NbmlmError


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--user-dir", action="store_true", help="print only the user directory, for fairseq's flag of that name")
    add("--config-dir", action="store_true", help="print only the directory of the Hydra configs")


def run(args: Namespace) -> None:
    from nbmlm_fairseq.pipeline.configs import CONFIG_DIR, USER_DIR
    from nbmlm_fairseq.workflows.doctor import examine

    if args.user_dir or args.config_dir:
        print(USER_DIR if args.user_dir else CONFIG_DIR)
        return
    broken = []
    for finding in examine():
        print(f"{finding.name:<18}{finding.state}", flush=True)
        if finding.advice:
            print(f"{'':<18}-> {finding.advice}", flush=True)
        if finding.broken:
            broken.append(finding.name)
    if broken:
        raise NbmlmError(f"{', '.join(broken)} will not work. See above.")

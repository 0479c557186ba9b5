"""Under `tirx sim`, a finding fails the test that it happened in, and no other."""

import os
from collections.abc import Generator

import pytest

from tirx.virtual_gpu import enable, refusals, report

_READER = pytest.StashKey[report.LogReader]()


def pytest_configure(config: pytest.Config) -> None:
    enable().reporter.is_quiet_in_tests = True
    config.stash[_READER] = report.LogReader(os.environ[report.LOG])


def pytest_report_header() -> str:
    return f"GPU: {enable().chip.name}"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    test = f"{item.nodeid} ({call.when})".replace("\0", "(null)")
    entries = item.config.stash[_READER].new_entries()
    findings = "\n\n".join(e.text for e in entries if e.kind == "finding" and e.test == test)
    if call.excinfo:
        refusals.explain(call.excinfo.value)
    if not findings:
        return (yield)
    enable().reporter.log(report.Entry("answered", test))
    enable().reporter.forget()  # so that a test that is run again fails again
    if call.excinfo is None or call.excinfo.errisinstance(pytest.skip.Exception):
        try:
            pytest.fail(findings, pytrace=False)
        except pytest.fail.Exception:
            call.excinfo = pytest.ExceptionInfo.from_current()
    made = yield
    if made.failed and findings not in made.longreprtext:
        made.longrepr = f"{findings}\n\nThe test then failed:\n\n{made.longreprtext}"
    return made

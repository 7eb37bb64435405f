"""Runs of the toy script, in this process."""

from tests.support.folders import fingerprint
from tests.support.launch import call, refusal

TOY = "tests.support.toy"


def train(folder, *words):
    call(TOY, f"log_dir={folder}", *words)
    return folder


def refused(folder, *words):
    """The message, having checked that no file was touched."""
    before = fingerprint(folder)
    message = refusal(TOY, f"log_dir={folder}", *words)
    assert fingerprint(folder) == before
    return message

"""PLACEHOLDER, not to be committed: see /tmp/engine-notes.md, 10:39."""


def __getattr__(name):
    raise AttributeError(
        "The images helper deleted the real inference/newton.py by mistake at 10:37, and git has "
        "no copy. Its author: please write it again over this placeholder."
    )

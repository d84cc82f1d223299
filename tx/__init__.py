"""Train, study and run the encoder-decoder Transformer in JAX.

Example:
    >>> import tx
    >>> tx.train(tx.preset("demo"), "runs/demo")
    >>> tx.load("runs/demo").translate(["I am a student."])
    ['我是学生。']

The public names are listed in `__init__.pyi`, where editors and type checkers find them too. Each
is imported on first use, so that `import tx` is quick and does not import JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""A metric of one's own: the percentage of translations that equal their references.

Use it with --plugin=FILE, and then tx evaluate --metrics=exact or tx sweep --objective=exact.
"""

import tx


def exact(sources, translations, references):
    return 100 * sum(a == b for a, b in zip(translations, references, strict=True)) / len(sources)


tx.register("metric", "exact", exact)

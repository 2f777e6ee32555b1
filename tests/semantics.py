"""The textbook semantics of LTL. A formula is a tree of tuples, and a step is a letter or a set."""


def text_of(tree):
    if isinstance(tree, str):
        return tree
    parts = [f"({text_of(part)})" for part in tree[1:]]
    return f" {tree[0]} ".join(parts) if len(parts) == 2 else tree[0] + parts[0]


def holds(tree, word, loop, at=0):
    """On the endless trace that returns to `word[loop]` after its last step."""
    if isinstance(tree, str):
        return tree in word[at]
    operator, *parts = tree
    future = [*range(at, len(word)), *range(loop, len(word))]

    def part(index, time=at):
        return holds(parts[index], word, loop, time)

    if operator == "U":
        return any(part(1, t) and all(part(0, s) for s in future[:i]) for i, t in enumerate(future))
    if operator in "FG":
        return (any if operator == "F" else all)(part(0, time) for time in future)
    if operator == "X":
        return part(0, future[1])
    return not part(0) if operator == "!" else (all if operator == "&" else any)([part(0), part(1)])

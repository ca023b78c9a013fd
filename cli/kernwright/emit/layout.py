"""Lays out finished C++, so that no template has to: long lines are broken, and spare blank lines dropped."""

import re
import textwrap

WIDTH = 120
_BREAK = re.compile(r'"[^"]*"|(,| [=+:?-]| &&| \|\|) ')  # Not inside a string.
_GUARDED = re.compile(r"(if \(.*\)(?= return )|for \(.*; \+\+\w+\)) (.*;)()")
_KERNEL = re.compile(r"(.*__global__ .*\) void) (.*)")
_BRACED = re.compile(r"(.*\)) \{ (return .*;) \}(;?)")
_SPARE_LINES = re.compile(r"\n(?<=\n\n)(?:(?<=\n\n\n)|(?<=[)o] \{\n\n)|(?=\n* *\}(?!  // namespace)))")


def laid_out(code: str) -> str:
    lines = (_fitted(line) if len(line) > WIDTH else line for line in code.strip().split("\n"))
    return _SPARE_LINES.sub("", "\n".join(lines)) + "\n"


def _fitted(line: str) -> str:
    code = line.lstrip()
    margin = line.removesuffix(code)
    if len(line) <= WIDTH or code.startswith(("//", "#")):
        return line
    code, _, comment = code.partition("  // ")
    if comment:
        return f"{textwrap.indent(as_comment(comment), margin)}\n{_fitted(margin + code)}"
    if found := _GUARDED.fullmatch(code) or _BRACED.fullmatch(code):
        parts = f"{found[1]} {{", f"  {found[2]}", f"}}{found[3]}"
        return "\n".join(_fitted(margin + part) for part in parts)
    if found := _KERNEL.fullmatch(code):
        return f"{found[1]}\n{_fitted(found[2])}"
    return _broken(line, margin + "    ")


def _broken(line: str, margin: str) -> str:
    """After commas and operators."""
    lines = []
    while len(line) > WIDTH:
        ends = [found.end() for found in _BREAK.finditer(line) if found[1] and found.end() > len(margin) + WIDTH // 4]
        if not ends:
            break
        end = min(reversed([at for at in ends if at <= WIDTH + 1] or ends[:1]), key=lambda at: _cost(line[:at]))
        lines.append(line[: end - 1])
        line = margin + line[end:]
    return "\n".join([*lines, line])


def _cost(code: str) -> float:
    """Of a break after this: the brackets that are open, a template's counting double. A comma is the best place."""
    angles = len(re.findall(r"<(?<=\w<)", code)) - len(re.findall(r">(?<=[\w>]>)", code))
    return sum(map(code.count, "([{")) - sum(map(code.count, ")]}")) + 2 * angles - code.endswith(", ") / 2


def as_comment(prose: str) -> str:
    """One paragraph, whose lines may be comments already."""
    words = (word for word in prose.split() if word != "//")
    return textwrap.fill(" ".join(words), WIDTH - 10, initial_indent="// ", subsequent_indent="// ")

"""Instructions in linear temporal logic, and agents that follow them.

    okulo.ltl.check("F(a & F b)", ["a", "_", "b"]).verdict

The names in `__all__` are the public interface.
"""

from okulo.methods.ltl.checking import Check, check

__all__ = ["Check", "check"]

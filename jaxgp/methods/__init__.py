"""Search methods and operators that work in any domain."""

"""Ways to see inside a compiled graph: the NaN check, profiles, pages, dumps and reproducers."""

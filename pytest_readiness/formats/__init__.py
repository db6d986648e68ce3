"""One pure reader per tool: text in, typed record out."""

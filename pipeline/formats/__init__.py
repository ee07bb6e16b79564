"""Turns what people write into typed values: bytes to text, text to a document, a document to structs."""

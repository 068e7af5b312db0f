"""Python types and functions as a model's tools."""

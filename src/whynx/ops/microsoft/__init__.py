"""The operators of `com.microsoft` that optimised and quantised models carry."""

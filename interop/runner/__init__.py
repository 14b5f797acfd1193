"""Builds the client programs, runs them against a broker and checks what they did."""

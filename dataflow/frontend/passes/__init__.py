"""Passes over the finished graph that need facts which only the frontend has."""

"""The engine: identity, diffing, writing and verifying. It knows no tracker."""

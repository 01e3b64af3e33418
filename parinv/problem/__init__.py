"""The one way from a `Problem` to an `Estimate`. It knows no kind of model: each plugs in by the roles in `roles`."""

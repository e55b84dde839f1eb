"""`graphcert probe`: measuring how a backend computes, in the terms of `Numerics`."""

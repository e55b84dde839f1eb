"""`graphcert hunt`: the open-ended search for miscompilations."""

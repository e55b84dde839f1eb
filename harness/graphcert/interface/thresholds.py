"""The sizes at which an error changes its meaning, largest first. Each is a share of a tensor's RMS, or of a value."""

# No rounding comes near this. Beyond it, the size of an error only depends on the data. A tolerance must be below it
# to decide a tensor, since one that is half as large again is then sure to fail.
GROSS = 1 / 4
# How far one node may drift from its float64 result. Summing 4,608 products one by one in float16 costs a sixth of it.
MOST_DRIFT = 1 / 8
# Within this of a run that is known to be right, a result has no gross error. It is also the width up to which a bound
# on a 16-bit float is tight, which a few roundings of bfloat16 reach.
NEAR = 1 / 16
# Up to this a wrong value is only slightly wrong: two roundings of bfloat16, the coarsest type that is computed in.
SLIGHT = 1 / 64
# The width up to which a bound on a wider float is tight, and how far a plain sum in one may drift. Three digits are
# what a sum by pairs or in blocks keeps at any length.
FINE = 1 / 1024

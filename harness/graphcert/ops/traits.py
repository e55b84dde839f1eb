"""Facts about an operator that generators, the reducer and the oracle act on."""

from enum import Flag, auto


class Trait(Flag):
    """What an operator's record can say of it. Leaving one out is always safe, and only costs reach."""

    NONE = 0

    # What it computes
    ELEMENTWISE = auto()  # a function of one number from each operand, which fusion may copy into each consumer
    MOVES = auto()  # only rearranges, repeats or drops elements of its first operand, by their positions
    PICKS = auto()  # each result is some element of its first operand
    JUMPS = auto()  # a float result can jump where an operand changes a little
    SUMS_PRODUCTS = auto()  # and nothing else, so it need not round on suitable values
    ACCUMULATES = auto()  # along a whole axis, in the backend's accumulator
    BY_ROWS = auto()  # multiplies each row of its first operand by the second, if that is one matrix or is packed
    CONVERTS = auto()  # can give the types that are only stored, such as float8
    SPLITS = auto()  # all its results have gradients, which its rule takes as a tuple
    DIVIDES = auto()  # by its second operand
    HAS_BODY = auto()  # a subgraph or an ONNX function, so that an invalid node in its expansion is no mistake of ours
    MANY_STEPS = auto()  # its expansion feeds its own results back, so worst-case bounds soon grow
    MANY_NODES = auto()  # its expansion has so many that it is slow to bound
    CONTAINS = auto()  # makes or takes a sequence or an optional
    UNROLLS = auto()  # its expansion has only the nodes of its subgraphs that run, and is valid in its opset

    # What its operands are
    BROADCASTS = auto()  # all of them against each other
    CHECKS_SHAPES = auto()  # its values refuse just the shapes that ONNX does, where NumPy is often more generous
    TAKES_SETTINGS = auto()  # those after the first are axes, lengths or the like, which cannot be changed blindly
    TAKES_SHAPE = auto()  # the second is the shape of the result
    TAKES_ANY_DATA = auto()  # the first may change its shape alone, since the others are checked against it

    # Which blind edits leave it valid
    TAKES_EMPTY = auto()  # any axis may get the length 0 or 1
    OPTIONAL_LAST = auto()  # an input after the second may be dropped from the end
    SIGNED_FACTORS = auto()  # `alpha` and `beta` may be zero or negative, being no divisors or exponents
    ANY_AXIS = auto()  # `axis` may change although there are further operands


ANY_SHAPES = Trait.BROADCASTS | Trait.CHECKS_SHAPES
LAYER = Trait.HAS_BODY | Trait.MANY_STEPS | Trait.MANY_NODES

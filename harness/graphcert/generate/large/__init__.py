"""Cases at the sizes that real models have.

Worst-case bounds on a long sum of ordinary values are loose. So most cases have small whole numbers, few enough that
every order of summing is exact. The result then has one right value, and one wrong element fails. Operators that move
data get each element's own position as its value, counted modulo a prime where the type is too narrow. Operators that
round get a few dominant elements at the edges of tiles, and are held to intervals, block by block.

A case counts only if half of its elements are decided, and a pass needs most cases to count. Its `message` says how
many did not.

Operators whose results round get half as many elements, except at the sizes of real models. Each result records the
`largest` sizes that it reached.
"""

from graphcert.generate.large import accuracy, blocks, elementwise, movement, products, quantized, reruns, rows

_KINDS = (products, rows, movement, elementwise, quantized, accuracy, blocks, reruns)
RECIPES = [recipe for kind in _KINDS for recipe in kind.RECIPES]

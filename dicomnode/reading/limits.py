"""How much input is accepted. Each limit lies well above real use and is checked first."""

GIB = 2**30

MAX_INSTANCE_BYTES = 2 * GIB  # an Enhanced CT of 4,000 frames of 512 x 512; also once inflated
MAX_SIDE = 2048  # rows or columns: the largest matrix of ultra-high-resolution scanners
MAX_SLICES = 10_000  # 2 m at 0.2 mm
MAX_VOXELS = 1_500_000_000  # 3 GB decoded: 5,700 slices of 512 x 512, or 1,400 of 1024 x 1024

MAX_ZIP_MEMBERS = 200_000
MAX_ZIP_BYTES = 50 * GIB
# CT shrinks 2 to 4 times. Small files are exempt, since masks and phantoms shrink far more.
MAX_EXPANSION = 100
DEFLATE_RATIO_FROM_BYTES = GIB // 4
ZIP_RATIO_FROM_BYTES = GIB

import sys

from benchmarks.sweep import PARTS, main

main(sys.argv[1:] or PARTS)

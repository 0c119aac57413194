import sys

from benchmarks.release import main

main(sys.argv[1:])

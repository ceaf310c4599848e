from ezpz.cli import main

main()

from segdbg.cli import main

main()

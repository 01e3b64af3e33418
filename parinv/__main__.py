from parinv.cli import main

main()

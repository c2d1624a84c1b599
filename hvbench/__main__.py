from hvbench.cli.main import main

main()

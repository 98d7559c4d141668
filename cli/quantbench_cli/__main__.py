from quantbench_cli.main import main

main()

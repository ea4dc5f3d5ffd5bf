from flwr_robust.cli import main

main()

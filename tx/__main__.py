from tx.cli.main import main

main()

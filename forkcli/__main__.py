from forkcli.cli.main import main

main()

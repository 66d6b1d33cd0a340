from fedguild.cli.main import main

main()

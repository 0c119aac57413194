from tomo_scmd.cli.main import main

main()

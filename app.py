from tomo_scmd.web.main import main

main()

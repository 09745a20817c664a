from pearl_x402.cli import main

main()

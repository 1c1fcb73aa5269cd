from branchbook_app.cli import main

main()

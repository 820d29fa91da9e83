from benchmarks.publish import main

main()

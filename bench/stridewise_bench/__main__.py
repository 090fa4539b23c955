from stridewise_bench.cli import main

raise SystemExit(main())

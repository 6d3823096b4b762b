"""`python -m unbraid`, which is also how `torchrun -m unbraid` starts."""

from unbraid.cli import main

if __name__ == "__main__":
    main()

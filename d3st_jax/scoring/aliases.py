"""The spellings that MultiWOZ's official metric treats as one, by kind of slot and canonical value.

They are facts of that metric, set by Nekvinda and Dušek, "Shades of BLEU, Flavours of Success: The
Case of MultiWOZ" (2021). Some look wrong, such as `brazilian`, but changing one changes the score.
"""

OFFICIAL: dict[str, dict[str, tuple[str, ...]]] = {
    "food": {
        "asian": ("asian or oriental",),
        "australian": ("australasian",),
        "british": ("bristish", "brutish", "english"),
        "european": ("europeon",),
        "gastropub": ("gastropod",),
        "italian": ("intalian", "italain"),
        "mediterranean": ("eriterean",),
        "north american": ("americas", "modern american"),
        "portuguese": ("brazilian", "portugese"),
        "seafood": ("sea food",),
    },
    "name": {
        "acorn guest house": ("acorn house",),
        "arbury lodge guesthouse": ("arbury guesthouse", "arbury guesthouse and lodge"),
        "bridge guest house": ("bridge house",),
        "broughton house gallery": ("broughton gallery",),
        "cafe jello gallery": ("cafe jello museum",),
        "caffe uno": ("cafe uno", "caffee uno"),
        "cambridge university botanic gardens": (
            "cambridge botanic gardens",
            "the botanical gardens at cambridge university",
        ),
        "christ's college": ("christ college", "christs"),
        "city center north b and b": ("city center b and b",),
        "cityroomz": ("cityrooms",),
        "express by holiday inn cambridge": ("holiday inn exlpress, cambridge",),
        "hotel du vin and bistro": ("hotel du vin bistro",),
        "huntingdon marriott hotel": ("huntingdon hotel",),
        "junction theatre": ("the junction",),
        "limehouse": ("lime house",),
        "nandos": ("nando's",),
        "nandos city centre": ("nandos in the city centre",),
        "parkside swimming pool": ("parkside pools",),
        "restaurant one seven": ("restaurant 1 7", "restaurant 17"),
        "restaurant two two": (
            "restaurant 2 2",
            "restaurant 2 two",
            "restaurant called two two",
            "restaurant two 2",
        ),
        "rosas bed and breakfast": ("rosa's",),
        "scudamores punting co": ("scudamores punt co",),
        "the river bar steakhouse and grill": ("the river bar and grill",),
        "trinity college": ("trinity street college",),
        "university arms hotel": ("university hotel",),
        "whale of a time": ("whale of time",),
        "whipple museum of the history of science": ("history of science museum",),
    },
    "time": {
        "06:45": ("six fourty five",),
        "07:00": ("seven o'clock tomorrow evening",),
        "08:00": ("morning",),
        "08:30": ("eight thirty",),
        "12:00": ("around lunch time", "lunch", "mid-day", "noon"),
        "13:00": ("afternoon",),
        "13:30": ("one thirty p.m.",),
        "15:45": ("three forty five p.m",),
    },
    "type": {
        "guesthouse": ("guest house",),
        "multiple sports": ("mutliple sports",),
        "nightclub": ("night club",),
        "swimmingpool": ("swimming pool",),
    },
}

# What the evaluator gained in January 2023, together with its rule for `bed and breakfast`.
WITH_B_AND_B = {
    "name": {
        "a and b guesthouse": ("a and b guest house",),
        "acorn guest house": ("acorn guesthouse",),
    },
}

# What the report's extension of the evaluator adds to those.
EXTENSION = {
    "type": {
        "concerthall": ("concert hall",),
    },
}

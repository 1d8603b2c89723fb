ray: {versions: 2.61.0, python: "3.12", extras: [default]}

version: 1
apps:
  maps:
    project: .
    version: "1.0"
    ray: "2.61.0"
    python: "3.11"
    extras: []
    models:
      /opt/words: {url: "http://127.0.0.1:33045/words.zip", unpack: true}
    run:
      - {name: stubs, command: python -m stubber, inputs: [proto], pip: [stubber]}
    checks:
      - {name: suite, command: python -m tester, pip: [tester], timeout: 60}

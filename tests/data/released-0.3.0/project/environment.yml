dependencies: [atlas]

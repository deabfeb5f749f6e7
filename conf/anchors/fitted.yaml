defaults: [base, _self_]

fit: always

"""Constants, in hexadecimal. `python -m dataflow.elementary.generate` writes this."""

FLOAT32 = {
    "log(2)": """
        0x1.62e43p-1 -0x1.05c61p-29
    """,
    "short log(2)": """
        0x1.62e4p-1 0x1.7f7d1cp-20
    """,
    "short log10(2)": """
        0x1.3442p-2 -0x1.95ec1p-19
    """,
    "log2(e)": """
        0x1.715476p+0 0x1.4ae0cp-26
    """,
    "log10(e)": """
        0x1.bcb7b2p-2 -0x1.5b235ep-27
    """,
    "1/12": """
        0x1.555556p-4 -0x1.555556p-29
    """,
    "cbrt(2), cbrt(1/2)": """
        0x1.428a3p+0 0x1.965feap-1
    """,
    "pi/2": """
        0x1.921fb6p+0 -0x1.777a5cp-25 -0x1.ee59dap-50
    """,
    "short pi/4": """
        0x1.921fb8p-1 -0x1.5dde98p-24
    """,
    "2/pi": """
        0x1.45f306p-1
    """,
    "2/pi by rows": """
        0x1.45f306p-1 0x1.b9391p-26 0x1.529fc2p-52 0x1.d5f47ep-78 -0x1.067c92p+0 0x1.391054p-26
        0x1.4fe13ap-51 0x1.7d1f54p-76 0x1.836e4ep+0 0x1.1054a8p-26 -0x1.ec5418p-55 0x1.f534dep-80
        -0x1.236378p-1 0x1.529fc2p-28 0x1.d5f47ep-54 -0x1.65912p-79 -0x1.b1bbeap+0 -0x1.ac07b2p-25
        0x1.5f47d4p-50 0x1.a6ee06p-75 -0x1.bbead6p+0 -0x1.ec5418p-31 0x1.f534dep-56 -0x1.f924ecp-83
        0x1.529fc2p-4 0x1.d5f47ep-30 -0x1.65912p-55 0x1.b6c52cp-81 0x1.29fc28p+0 -0x1.505c16p-25
        0x1.a6ee06p-51 0x1.b6295ap-76 0x1.fc2758p+0 -0x1.70565ap-27 0x1.dc0db6p-52 0x1.4acc9ep-79
        0x1.3abe9p-3 -0x1.596448p-29 0x1.b6c52cp-57 -0x1.9b0ef2p-82 -0x1.505c16p-1 0x1.a6ee06p-27
        0x1.b6295ap-52 -0x1.b0ef1cp-78 -0x1.70565ap-3 0x1.dc0db6p-28 0x1.4acc9ep-55 0x1.0e4108p-82
        0x1.f534dep+0 -0x1.f924ecp-27 0x1.5993c4p-52 0x1.c821p-79 0x1.34ddcp+0 0x1.b6c52cp-25
        -0x1.9b0ef2p-50 0x1.041fe6p-76
    """,
    "exp": """
        0x1.fffff8p-2 0x1.55548ep-3 0x1.555b96p-5 0x1.123bdp-7 0x1.685356p-10
    """,
    "exp2": """
        0x1.62e43p-1 0x1.ebfbd8p-3 0x1.c6af78p-5 0x1.3b30bp-7 0x1.5f0a66p-10 0x1.3f906cp-13
    """,
    "expm1": """
        0x1.555556p-3 0x1.5554fp-5 0x1.110fep-7 0x1.6d436cp-10 0x1.a293dp-13
    """,
    "log": """
        0x1.55557ap-4 0x1.995ed6p-7 0x1.31e09ep-9
    """,
    "log1p": """
        0x1.555552p-2 -0x1.000238p-2 0x1.99a136p-3 -0x1.546f26p-3 0x1.22c1ecp-3 -0x1.0d8924p-3
        0x1.05f45ap-3 -0x1.3a114ap-4
    """,
    "precise log": """
        0x1.999a02p-7 0x1.2451d2p-9 0x1.dfbdbp-12
    """,
    "1/cbrt": """
        0x1.00003ep+0 -0x1.5541ccp-2 0x1.c5e164p-3 -0x1.683d1ap-3 0x1.4826c8p-3 -0x1.b7fd1ap-4
    """,
    "sin": """
        -0x1.555556p-3 0x1.111164p-7 -0x1.a047eap-13 0x1.77a44p-19
    """,
    "cos": """
        0x1.55554ap-5 -0x1.6c0c16p-10 0x1.99defep-16
    """,
    "arcsin": """
        0x1.55554cp-3 0x1.33389ap-4 0x1.6cabap-5 0x1.04a60cp-5 0x1.d82adcp-7 0x1.339b94p-5
    """,
    "arctan": """
        -0x1.55555p-2 0x1.99968ep-3 -0x1.2444d8p-3 0x1.bfcdbp-4 -0x1.45e05cp-4 0x1.3a44c2p-5
    """,
    "erf": """
        0x1.20dd74p+0 0x1.fde5cap-25 -0x1.81273ep-2 -0x1.45669ep-27 0x1.ce2d18p-4 -0x1.b7fb3p-6
        0x1.5415ecp-8 -0x1.a4690cp-11 0x1.4a978cp-14
    """,
    "erfc": """
        0x1.40c522p+0 0x1.b5c10cp-25 -0x1.15c086p-3 0x1.0b19a2p-28 -0x1.85a18ep-5 0x1.1e9354p-31
        0x1.098384p-3 -0x1.f1748ap-28 -0x1.e88958p-4 0x1.24b526p-30 0x1.17c886p-4 -0x1.85bc04p-6
        0x1.4b4b3ap-9 0x1.fea866p-10 -0x1.836ccep-11 -0x1.7555f8p-13 0x1.381cfcp-15
    """,
}
FLOAT64 = {
    "log(2)": """
        0x1.62e42fefa39efp-1 0x1.abc9e3b39803fp-56
    """,
    "short log(2)": """
        0x1.62e42fefa38p-1 0x1.ef35793c7673p-45
    """,
    "short log10(2)": """
        0x1.34413509f78p-2 0x1.fef311f12b358p-46
    """,
    "log2(e)": """
        0x1.71547652b82fep+0 0x1.777d0ffda0d24p-56
    """,
    "log10(e)": """
        0x1.bcb7b1526e50ep-2 0x1.95355baaafad3p-57
    """,
    "1/12": """
        0x1.5555555555555p-4 0x1.5555555555555p-58
    """,
    "cbrt(2), cbrt(1/2)": """
        0x1.428a2f98d728bp+0 0x1.965fea53d6e3dp-1
    """,
    "pi/2": """
        0x1.921fb54442d18p+0 0x1.1a62633145c07p-54 -0x1.f1976b7ed8fbcp-110
    """,
    "short pi/4": """
        0x1.921fb54442d18p-1 0x1.1a62633145c07p-55
    """,
    "2/pi": """
        0x1.45f306dc9c883p-1
    """,
    "2/pi by rows": """
        0x1.45f306dc9c883p-1 -0x1.6b01ec5417056p-55 -0x1.6447e493ad4cep-109 0x1.e21c820ff28b2p-163
        -0x1.b1bbead603d8bp+0 0x1.f47d4d377036ep-54 -0x1.d6a66c3bc6fbep-108 -0x1.ae9c5421443aap-168
        0x1.fc2757d1f534ep+0 -0x1.1f924eb53361ep-55 0x1.c820ff28b1d5fp-111 -0x1.443a9e48db91cp-168
        0x1.f534ddc0db629p+0 0x1.664f10e4107f9p-54 0x1.163abdebbc562p-108 -0x1.236e4716f6c8bp-162
        0x1.b6c52b3278872p-1 0x1.07f9458eaf7afp-58 -0x1.d4f246dc8e2dfp-115 0x1.374b801924bbbp-170
        0x1.3c439041fe516p+0 0x1.d5ef5de2b0db9p-55 0x1.1b8e909374b8p-110 0x1.924bba8274648p-166
        0x1.fe5163abdebbcp+0 0x1.586dc91b8e909p-54 0x1.ba5c00c925dd4p-109 0x1.3a32439fc3bd6p-165
        -0x1.0a21d4f246dc9p-3 0x1.d2126e9700325p-59 -0x1.a22bec5cdbc6p-113 -0x1.e214e34ed658cp-168
        0x1.b7246e3a424ddp+0 0x1.700324977504fp-55 -0x1.cdbc603c429c7p-109 0x1.894d39f74411bp-163
        -0x1.bdb22d1ff9b6dp+0 -0x1.15f62e6de301ep-56 -0x1.0a71a76b2c609p-111 0x1.1046bea5d7689p-165
        0x1.924bba8274648p-6 0x1.cfe1deb1cb12ap-60 -0x1.63045df7282b4p-114 -0x1.44bb7b16638fep-168
        -0x1.f62e6de301e21p+0 -0x1.38d3b5963045ep-54 0x1.1afa975da2427p-111 0x1.338e04d68befdp-165
        0x1.fc3bd63962535p-1 -0x1.822efb9415a29p-57 0x1.a24274ce38136p-111 -0x1.741037d8cdc54p-165
        0x1.62534e7dd1047p-1 -0x1.0568a25dbd8b3p-55 -0x1.c7eca5d040df6p-111 -0x1.9b8a719f2b318p-166
        -0x1.177dca0ad144cp+0 0x1.213a671c09ad1p-54 0x1.f7e413991d63ap-108 -0x1.f2b3182d8dee8p-162
        0x1.2ebb4484e99c7p+0 0x1.35a2fbf209cc9p-59 -0x1.4e33e566305b2p-115 0x1.08bf177bf2507p-169
        0x1.d338e04d68bfp-1 -0x1.bec66e29c67cbp-56 0x1.9cfa4e422fc5ep-111 -0x1.036be27003b4p-167
        -0x1.4ba081bec66e3p+0 0x1.8e60d4ce7d272p-54 0x1.17e2ef7e4a0ecp-110 0x1.ff897ffde0598p-164
        0x1.3991d63983534p+0 -0x1.82d8dee81d108p-54 -0x1.b5f13801da001p-110 0x1.e05980fef2f12p-164
        0x1.835339f49c846p+0 -0x1.d1081b5f13802p-58 0x1.2fffbc0b301fep-113 -0x1.a1dce94beb25cp-169
        0x1.3908bf177bf25p-1 0x1.d8ffc4bffef03p-59 -0x1.9fc04343b9d29p-114 -0x1.f592e092c9813p-168
        -0x1.081b5f13801dap-2 -0x1.0fd33f8086877p-67 -0x1.d297d64b824b2p-122 -0x1.8130d834f648bp-176
        -0x1.c00ed00043f4dp-1 0x1.fde5e2316b415p-61 -0x1.2e092c98130d8p-116 -0x1.a7b24585ce04dp-171
        -0x1.0fd33f8086877p-3 -0x1.d297d64b824b2p-58 -0x1.8130d834f648bp-112 -0x1.738132c3402bap-169
        -0x1.0d0ee74a5f593p-4 0x1.f6d367ecf27cbp-60 0x1.36e9e8c7ecd3dp-117 -0x1.00ae9456c229cp-171
        -0x1.4beb25c12593p-1 -0x1.30d834f648b0cp-56 0x1.8fd9a797fa8b6p-110 -0x1.5b08a7028341dp-165
        -0x1.25930261b069fp-1 0x1.b74f463f669e6p-56 -0x1.5d28ad8453814p-116 -0x1.a0e84c2f8c608p-172
        -0x1.b069ec9161738p-1 -0x1.32c3402ba515bp-57 -0x1.14e050683a131p-114 0x1.0739f78a5292fp-168
        -0x1.61738132c3403p-1 0x1.16ba93dd63f5fp-55 0x1.7c5ecf41ce7dep-110 0x1.4a525d4d7f6bfp-165
        -0x1.61a015d28ad84p+0 -0x1.4e050683a130cp-54 0x1.ce7de294a4baap-110 -0x1.404a04ee072a3p-164
        0x1.7527bac7ebe5fp+0 0x1.7b3d0739f78a5p-56 0x1.497535fdafd89p-111 -0x1.ca8bdea7f33eep-170
    """,
    "exp": """
        0x1.000000000000bp-1 0x1.555555555550fp-3 0x1.55555555502a2p-5 0x1.1111111122b4fp-7
        0x1.6c16c1852b5b9p-10 0x1.a01a0144954e2p-13 0x1.a01997c871c33p-16 0x1.71deec6e2e7fbp-19
        0x1.28af407b9b09fp-22 0x1.add75c3ccd658p-26
    """,
    "exp2": """
        0x1.62e42fefa39efp-1 0x1.ebfbdff82c5a5p-3 0x1.c6b08d704a122p-5 0x1.3b2ab6fb9ffb3p-7
        0x1.5d87fe78a111cp-10 0x1.4309130f139cbp-13 0x1.ffcbfc595bcf6p-17 0x1.62bfc71ea7788p-20
        0x1.b5253f6036401p-24 0x1.e61c1058a1947p-28 0x1.e9471c875b804p-32
    """,
    "expm1": """
        0x1.5555555555559p-3 0x1.5555555555557p-5 0x1.111111110f65p-7 0x1.6c16c16c1577dp-10
        0x1.a01a01b00604ap-13 0x1.a01a01ab13c47p-16 0x1.71ddf808fc868p-19 0x1.27e4d1444c324p-22
        0x1.af5f3664b44p-26 0x1.1f83e166528b2p-29
    """,
    "log": """
        0x1.5555555555594p-4 0x1.999999997f6eep-7 0x1.24924942423edp-9 0x1.c71c51ceeacd2p-12
        0x1.746649e261b8dp-14 0x1.39a0b1c03dbcbp-16 0x1.2f0f4cbb2f684p-18
    """,
    "precise log": """
        0x1.9999999999995p-7 0x1.2492492493151p-9 0x1.c71c71c564101p-12 0x1.745d183e0e09dp-14
        0x1.3b135ff4cb9c2p-16 0x1.1121147bebf8cp-18 0x1.de25cfab065d9p-21 0x1.eb7900133b211p-23
    """,
    "1/cbrt": """
        0x1.00003d953cda7p+0 -0x1.5541caab94944p-2 0x1.c5e1f0a373886p-3 -0x1.683de91921d95p-3
        0x1.4822034766f04p-3 -0x1.b7eaa9a4365aap-4
    """,
    "sin": """
        -0x1.5555555555548p-3 0x1.111111110f77p-7 -0x1.a01a019bf54e1p-13 0x1.71de3561eb0c2p-19
        -0x1.ae5e56a41aec8p-26 0x1.5d8ecbf0a5005p-33
    """,
    "cos": """
        0x1.555555555554bp-5 -0x1.6c16c16c15042p-10 0x1.a01a019c95ec1p-16 -0x1.27e4f7f76a253p-22
        0x1.1ee9e0212f397p-29 -0x1.8fa8d72c9f014p-37
    """,
    "arcsin": """
        0x1.5555555555577p-3 0x1.333333332e1d7p-4 0x1.6db6db72067c3p-5 0x1.f1c71a9a612bcp-6
        0x1.6e8bde357e3ffp-6 0x1.1c49fd309612cp-6 0x1.ca1e4bde65f16p-7 0x1.759020e3f57d1p-7
        0x1.60fff6c6f49f2p-7 0x1.e995aa7ea282cp-9 0x1.627f8e45fcf05p-6 -0x1.5667f5d274d99p-6
        0x1.0ac783d4e1577p-5
    """,
    "arctan": """
        -0x1.5555555555551p-2 0x1.9999999998f3cp-3 -0x1.249249244b8e9p-3 0x1.c71c71a867d41p-4
        -0x1.745d134ffdc95p-4 0x1.3b135ca9d2b7dp-4 -0x1.110c44c1017c5p-4 0x1.e18034692367fp-5
        -0x1.ac64d4d4bea2fp-5 0x1.77cabeddc1cedp-5 -0x1.2fab150dfefdbp-5 0x1.8274c05e3bb66p-6
        -0x1.10cbb544d2e9fp-7
    """,
    "erf": """
        0x1.20dd750429b6dp+0 0x1.1886054b6f5bap-56 -0x1.812746b0379e6p-2 0x1.8d2b0fe772f26p-60
        0x1.ce2f21a042b32p-4 -0x1.b82ce31284eb6p-6 0x1.565bcd0dbc634p-8 -0x1.c02db3db14aaep-11
        0x1.f9a321ded6046p-14 -0x1.f4d1e3c5b3c29p-17 0x1.b9df2ae3233c2p-20 -0x1.5f1f13427caf9p-23
        0x1.f7b7b8ba0c11p-27 -0x1.38a65d5618451p-30 0x1.0617f53eddfd2p-34
    """,
    "erfc": """
        0x1.40c522d7e4987p+0 0x1.9a1f0f581d095p-55 -0x1.15c084bb9e8f1p-3 -0x1.e260327962893p-58
        -0x1.85a15c58aa5e6p-5 -0x1.ea0aefd772fccp-59 0x1.098366a5b45e8p-3 -0x1.7147b282eceaap-59
        -0x1.e88b803a48ec5p-4 -0x1.c892a50c9d3b6p-58 0x1.17ca2877f523p-4 -0x1.8574c40bf1861p-6
        0x1.4b884e3b19665p-9 0x1.ef1bdd696d687p-10 -0x1.98db4fb6cfcb2p-11 -0x1.b91286d5678d9p-14
        0x1.065a1783ad43cp-13 0x1.4c2ae33bf586dp-18 -0x1.5137b1cd590dbp-16 -0x1.88f8e42c3414fp-21
        0x1.d1c44659ff701p-19 0x1.7fb3f88c375p-22 -0x1.4913cb65c6aadp-21 -0x1.30004d79746c2p-23
        0x1.a4b87677d1597p-24 0x1.603a0e7bf203ep-25 -0x1.78ee393b71d7bp-27 -0x1.06d920f2c7d53p-27
        0x1.99c2f1985ef3ap-32 0x1.42917240644d9p-31
    """,
}

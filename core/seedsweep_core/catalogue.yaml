# Recipes are those of Coakley and Gundersen, "Measuring Deep Learning Performance".
models:
  nlinear:
    factory: seedsweep_jobs.models.nlinear:NLinear
    revision: 1
    problem: forecast
    recipe: &ten-epochs
      epochs: 10
      patience: 3
      schedule: halving
      drop_last: true
      validation: full-batches
      lr: 0.005
      batch_size: 32
    by_dataset:
      etth2: {lr: 0.05}
      ettm1: {lr: 0.0001, batch_size: 8}
      ettm2: {lr: 0.001}
      weather: {lr: 0.0001, batch_size: 16}
      traffic: {lr: 0.05, batch_size: 16}
  tsmixer:
    factory: seedsweep_jobs.models.tsmixer:TSMixer
    revision: 1
    tensorflow: {factory: "seedsweep_jobs.keras_models.tsmixer:tsmixer", revision: 1}
    problem: forecast
    recipe: {epochs: 100, patience: 5, lr: 0.001, eps: 1.0e-7, shuffle: buffer}
    arguments: {blocks: 2, width: 64, dropout: 0.9}
    by_dataset:
      weather: {lr: 0.0001, blocks: 4, width: 32, dropout: 0.3}
      traffic: {lr: 0.0001, blocks: 8, dropout: 0.7}
  itransformer:
    factory: seedsweep_jobs.models.itransformer:ITransformer
    revision: 1
    problem: forecast
    needs_dates: true
    recipe: {<<: *ten-epochs, lr: 0.0001}
    arguments: {layers: 2, width: 128, dropout: 0.1}
    by_dataset:
      etth1: {width: 256}
      weather: {layers: 3, width: 512}
      traffic: {lr: 0.001, batch_size: 16, layers: 4, width: 512}
  autoformer:
    factory: seedsweep_jobs.models.autoformer:Autoformer
    revision: 1
    problem: forecast
    needs_dates: true
    recipe: {<<: *ten-epochs, lr: 0.0001}
    arguments: {layers: 2, width: 512, factor: 3, dropout: 0.05, minutes: false}
    by_dataset:
      ettm1: {minutes: true}
      ettm2: {minutes: true, factor: 1}
      traffic: {epochs: 3}

  resnet20: &cifar-resnet
    factory: seedsweep_jobs.models.resnet:cifar_resnet
    revision: 1
    tensorflow: {factory: "seedsweep_jobs.keras_models.resnet:cifar_resnet", revision: 1}
    problem: classify
    family: ResNet
    reduction: 4
    recipe: &cifar-sgd
      <<: &images {epochs: 200, schedule: step, shift: 0.25, mirror: true, batch_size: 128}
      optimizer: sgd
      lr: 0.1
      weight_decay: 0.0001
      image_size: 32
    arguments: {blocks: 3}
  resnet56: {<<: *cifar-resnet, arguments: {blocks: 9}}
  resnet110: {<<: *cifar-resnet, arguments: {blocks: 18}, recipe: {<<: *cifar-sgd, warmup: 5}}

  resnet18: &imagenet-resnet
    factory: seedsweep_jobs.models.resnet:imagenet_resnet
    revision: 1
    problem: classify
    family: ResNet
    reduction: 32
    recipe: {<<: *images, lr: 0.001, eps: 1.0e-7, batch_size: 64, image_size: 224}
    fixed: {depth: 18}
    by_dataset:
      uc-merced: {batch_size: 32}
      uc-merced-study: {batch_size: 32}
  resnet50: {<<: *imagenet-resnet, fixed: {depth: 50}}
  resnet101: {<<: *imagenet-resnet, fixed: {depth: 101}}

  vit-s8: &vit
    factory: seedsweep_jobs.models.vit:ViT
    revision: 1
    problem: classify
    family: ViT
    recipe: &vit-adam {<<: *images, lr: 0.0001, eps: 1.0e-7, image_size: 32}
    arguments: {patch: 8, width: 384, heads: 6, layers: 12}
  vit-b8:
    <<: *vit
    arguments: {patch: 8, width: 768, heads: 12, layers: 12}
  # The weights are timm's defaults, by Steiner et al., "How to train your ViT?", 2021. Apache 2.0.
  vit-tiny16: &vit16
    <<: *vit
    recipe: {<<: *vit-adam, image_size: 224}
    arguments: {patch: 16, width: 192, heads: 3, layers: 12}
    pretrained:
      weights: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k@7d3afdd0cf93ad84d986eb2d6bcc5812ebd0b106
      recipe: &fine-tuning {epochs: 50, optimizer: sgd, lr: 0.001, weight_decay: 0.0001}
  vit-s16:
    <<: *vit16
    arguments: {patch: 16, width: 384, heads: 6, layers: 12}
    pretrained:
      weights: timm/vit_small_patch16_224.augreg_in21k_ft_in1k@7e2c55630205e1266030f18370f4c6ed1a514b52
      recipe: *fine-tuning
  vit-b16:
    <<: *vit16
    arguments: {patch: 16, width: 768, heads: 12, layers: 12}
    pretrained:
      weights: timm/vit_base_patch16_224.augreg2_in21k_ft_in1k@063c6c38a5d8510b2e57df480445e94b231dad2c
      recipe: *fine-tuning

datasets:
  # Haoyi Zhou et al., "Informer", AAAI 2021. CC BY-ND 4.0.
  etth1:
    files:
      - url: https://raw.githubusercontent.com/zhouhaoyi/ETDataset/main/ETT-small/ETTh1.csv
        sha256: f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066
    samples: [8640, 2880, 2880]
    cut: true
  etth2:
    files:
      - url: https://raw.githubusercontent.com/zhouhaoyi/ETDataset/main/ETT-small/ETTh2.csv
        sha256: a3dc2c597b9218c7ce1cd55eb77b283fd459a1d09d753063f944967dd6b9218b
    samples: [8640, 2880, 2880]
    cut: true
  ettm1:
    files:
      - url: https://raw.githubusercontent.com/zhouhaoyi/ETDataset/main/ETT-small/ETTm1.csv
        sha256: 6ce1759b1a18e3328421d5d75fadcb316c449fcd7cec32820c8dafda71986c9e
    samples: [34560, 11520, 11520]
    cut: true
  ettm2:
    files:
      - url: https://raw.githubusercontent.com/zhouhaoyi/ETDataset/main/ETT-small/ETTm2.csv
        sha256: db973ca252c6410a30d0469b13d696cf919648d0f3fd588c60f03fdbdbadd1fd
    samples: [34560, 11520, 11520]
    cut: true
  # Max Planck Institute for Biogeochemistry, Jena; cut by Haixu Wu et al., "Autoformer", 2021.
  weather:
    files:
      - url: https://huggingface.co/datasets/thuml/Time-Series-Library/resolve/main/weather/weather.csv
        sha256: 34ee981d07313e51da2a50bb600072c8ae4a69cb4b0651f4cb93a069d7a2ba63
    samples: [36887, 5270, 10539]
  # California Department of Transportation; prepared by Guokun Lai et al., "LSTNet", 2018.
  traffic:
    files:
      - url: https://huggingface.co/datasets/thuml/Time-Series-Library/resolve/main/traffic/traffic.csv
        sha256: cb06463d56fa17d87f47027cd9389ceae82a69eddee51cdb61480e120dab0b16
    samples: [12280, 1756, 3508]

  # Alex Krizhevsky, "Learning Multiple Layers of Features from Tiny Images", 2009.
  cifar10: &cifar10
    files:
      - url: https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz
        sha256: 6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce
    samples: [45000, 5000, 10000]
    images: &cifar10-images
      layout: cifar
      size: 32
      mean: [0.4914, 0.4822, 0.4465]
      deviation: [0.2470, 0.2435, 0.2616]
  cifar100: &cifar100
    files:
      - url: https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz
        sha256: 85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7
    samples: [45000, 5000, 10000]
    images: &cifar100-images
      layout: cifar
      size: 32
      mean: [0.5071, 0.4865, 0.4409]
      deviation: [0.2673, 0.2564, 0.2762]
  # Maria-Elena Nilsback and Andrew Zisserman, "Automated Flower Classification over a Large Number
  # of Classes", 2008.
  oxford-flowers: &oxford-flowers
    files:
      - url: https://www.robots.ox.ac.uk/~vgg/data/flowers/102/102flowers.tgz
        sha256: 2d01ecc807db462958cfe3d92f57a8c252b4abd240eb955770201e45f783b246
      - url: https://www.robots.ox.ac.uk/~vgg/data/flowers/102/imagelabels.mat
        sha256: 4903e94206bac23bf772aadf06451916df56b58fc483a62db32a97b82656651d
      - url: https://www.robots.ox.ac.uk/~vgg/data/flowers/102/setid.mat
        sha256: 46b8678f91fd95d3c8f4feab80d271a6c834a1dd896fe29fd3e6ad9ce5c8dccd
    samples: [6149, 1020, 1020]
    images: &oxford-flowers-images
      layout: flowers
      size: 224
      mean: [0.4383, 0.3799, 0.2917]
      deviation: [0.2936, 0.2432, 0.2672]
  # Yi Yang and Shawn Newsam, "Bag-of-Visual-Words and Spatial Extensions for Land-Use
  # Classification", 2010. The publisher's archive, from TorchGeo's mirror.
  uc-merced: &uc-merced
    files:
      - url: https://huggingface.co/datasets/torchgeo/ucmerced/resolve/7c5ef3454d9b1cccfa7ccde0c01fc8f00a45909a/UCMerced_LandUse.zip
        sha256: 06c539ef28703a58fb07bd2837991ac7c48b813b00bb12ac197efd813a18daeb
    samples: [1470, 210, 420]
    images: &uc-merced-images
      layout: classes
      size: 224
      mean: [0.4829, 0.4892, 0.4489]
      deviation: [0.2184, 0.2024, 0.1959]

  # The same images, in the very splits of Coakley and Gundersen.
  cifar10-study:
    <<: *cifar10
    files:
      - url: https://object.cloud.sdsc.edu/v1/AUTH_da4962d3368042ac8337e2dfdd3e7bf3/ml-datasets/cifar10-splits.tar.gz
        sha256: null
    images: {<<: *cifar10-images, layout: splits}
  cifar100-study:
    <<: *cifar100
    files:
      - url: https://object.cloud.sdsc.edu/v1/AUTH_da4962d3368042ac8337e2dfdd3e7bf3/ml-datasets/cifar100-splits.tar.gz
        sha256: null
    images: {<<: *cifar100-images, layout: splits}
  oxford-flowers-study:
    <<: *oxford-flowers
    files:
      - url: https://object.cloud.sdsc.edu/v1/AUTH_da4962d3368042ac8337e2dfdd3e7bf3/ml-datasets/oxford_flowers102-splits.tar.gz
        sha256: null
    images: {<<: *oxford-flowers-images, layout: splits}
  uc-merced-study:
    <<: *uc-merced
    files:
      - url: https://object.cloud.sdsc.edu/v1/AUTH_da4962d3368042ac8337e2dfdd3e7bf3/ml-datasets/uc_merced-splits.tar.gz
        sha256: null
    images: {<<: *uc-merced-images, layout: splits}

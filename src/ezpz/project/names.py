"""Which project on PyPI a conda package or an import stands for.

Anybody may take a free name on PyPI, so a name that is not listed here is never assumed to match.
All names of packages are normalised.
"""

import re

from ezpz.installer.builds import WITH_PKG_RESOURCES
from ezpz.installer.interpreter import normalise


def _pairs(text: str) -> dict[str, str]:
    return dict(pair.split(":") for pair in text.split())


# These name the same project on PyPI and in conda's channels, and any module of the same name.
SAME = frozenset(
    """
    absl-py accelerate addict aiohttp albumentations ale-py altair anndata appdirs arrow ase astropy
    astunparse attrs audioread av awkward beartype beautifulsoup4 biopandas biopython biotite
    bitsandbytes black blobfile bokeh boto3 botocore botorch bottleneck braceexpand cachetools
    captum cartopy catboost certifi cffi cftime chardet charset-normalizer click cloudpickle
    colorama colorlog comet-ml configargparse contourpy coverage cryptography cvxpy cycler cython
    cytoolz dacite dask datasets decorator decord deepspeed diffusers dill distributed dm-control
    dm-tree docopt dvc e3nn easydict editdistance einops emoji evaluate faiss-cpu fairscale fastai
    fastapi fastparquet ffmpeg-python filelock fiona fire flake8 flash-attn flask flax fonttools
    fsspec ftfy future fvcore gdown gensim geopandas gin-config gitpython glfw gpustat gpytorch
    gradio grpcio gym gymnasium h5netcdf h5py hdbscan hf-transfer httpx huggingface-hub humanize
    hydra-colorlog hydra-core hydra-optuna-sweeper hydra-submitit-launcher hyperopt hypothesis idna
    imagecodecs imageio imageio-ffmpeg imbalanced-learn imgaug importlib-metadata
    importlib-resources inflect inflection iopath ipdb ipykernel ipython ipywidgets isort jax jaxlib
    jaxtyping jieba jinja2 jiwer joblib jsonargparse jsonlines jsonschema jupyter jupyterlab keras
    kiwisolver kornia librosa lightgbm lightning lightning-utilities lion-pytorch llvmlite lmdb
    loguru lpips lxml lz4 markdown markupsafe matplotlib mdanalysis mdtraj medpy ml-collections
    mlflow mmengine monai more-itertools moviepy mpi4py mpmath msgpack mujoco munch mypy natsort
    nbconvert nbformat netcdf4 networkx nibabel nilearn ninja nltk notebook numba numcodecs numexpr
    numpy nvidia-ml-py ogb omegaconf onnx onnxruntime open-clip-torch open3d openai opencv-python
    opencv-python-headless openpyxl opt-einsum optax optuna orjson packaging pandas peft pettingzoo
    phonemizer pillow platformdirs plotly plyfile polars pooch portalocker pot pre-commit
    prettytable progressbar2 prody protobuf psutil py-cpuinfo pyarrow pybind11 pybullet pycocotools
    pycparser pydantic pydicom pydot pydub pygame pyglet pygments pylint pymatgen pymunk pynvml
    pyopengl pyparsing pyproj pyrallis pyrootutils pyro-ppl pysam pysocks pytest pytest-cov
    python-dateutil python-dotenv pytorch-lightning pytorch-metric-learning pytz pywavelets pyyaml
    pyzmq rasterio ray rdkit regex requests resampy rich rootutils rouge-score ruamel-yaml ruff s3fs
    sacrebleu sacred sacremoses safetensors scanpy scikit-image scikit-learn scikit-video scipy
    seaborn sentence-transformers sentencepiece setproctitle setuptools shap shapely simpleitk
    simplejson six soundfile spacy sphinx sqlalchemy stable-baselines3 statsmodels streamlit
    submitit sympy tabulate tenacity tensorboard tensorboardx tensordict tensorflow termcolor
    terminaltables thop threadpoolctl tifffile tiktoken timm tokenizers toml tomli toolz torch
    torch-ema torch-fidelity torch-geometric torchaudio torchdata torchdiffeq torchinfo torchio
    torchmetrics torchrl torchsde torchsummary torchtext torchvision tornado tqdm transformers
    transforms3d trimesh trl typeguard typer typing-extensions tyro ujson umap-learn unidecode
    urllib3 uvicorn visdom wandb webdataset werkzeug wrapt xarray xformers xgboost xlrd xmltodict
    yacs yapf zarr zipp zstandard
    """.split()  # noqa: SIM905
)
# conda's name, and PyPI's.
RENAMED = _pairs(
    """
    pytorch:torch pytorch-cpu:torch pytorch-gpu:torch torchvision-cpu:torchvision
    torchaudio-cpu:torchaudio pyg:torch-geometric pytorch-geometric:torch-geometric
    pytorch-scatter:torch-scatter pytorch-sparse:torch-sparse pytorch-cluster:torch-cluster
    pytorch-spline-conv:torch-spline-conv ignite:pytorch-ignite opencv:opencv-python-headless
    py-opencv:opencv-python-headless matplotlib-base:matplotlib numpy-base:numpy
    seaborn-base:seaborn dask-core:dask geopandas-base:geopandas pytables:tables
    pysoundfile:soundfile python-graphviz:graphviz python-lmdb:lmdb python-xxhash:xxhash
    python-tzdata:tzdata python-blosc:blosc python-igraph:igraph python-kaleido:kaleido
    python-duckdb:duckdb python-wget:wget msgpack-python:msgpack brotli-python:brotli
    py-xgboost:xgboost faiss:faiss-cpu ray-core:ray ray-default:ray[default] ray-tune:ray[tune]
    tensorflow-gpu:tensorflow
    """
)
# conda's packages that pip must not install, even where PyPI has the same release.
NOT_FOR_PIP = re.compile(
    r"(_|-|lib(?!rosa)|cuda|cudnn|nccl|mkl|intel-|conda|anaconda|mamba|xorg-|font|sysroot|magma"
    r"|(gcc|gxx|gfortran|clang|clangxx|binutils|ld|c|cxx|fortran)(-|$)).*"
    r"|pytorch-(cuda|mutex)|torchtriton|cpuonly|python-abi|compilers|blas|openblas|tbb|openmpi|mpich"
    r"|mpi|llvm-openmp|ffmpeg|git|git-lfs|make|cmake|brotli|nodejs|openssl|ca-certificates|sqlite|tk|xz|zlib|zstd|bzip2"
    r"|tzdata|xxhash|ncurses|readline|jpeg|hdf5|graphviz|sox|swig|wget|curl|pyqt|qt|sip|ezpz|apex|clip"
)
# A module, and the requirement that provides it, where SAME does not say.
_MODULES = _pairs(
    """
    absl:absl-py attr:attrs Bio:biopython bs4:beautifulsoup4 cpuinfo:py-cpuinfo
    cv2:opencv-python-headless dateutil:python-dateutil dotenv:python-dotenv faiss:faiss-cpu
    ffmpeg:ffmpeg-python gin:gin-config git:gitpython hydra:hydra-core ignite:pytorch-ignite
    imblearn:imbalanced-learn Levenshtein:levenshtein mpl_toolkits:matplotlib
    open_clip:open-clip-torch OpenGL:pyopengl ot:pot PIL:pillow progressbar:progressbar2
    pylab:matplotlib pyro:pyro-ppl pywt:pywavelets ruamel:ruamel-yaml skimage:scikit-image
    sklearn:scikit-learn skvideo:scikit-video tree:dm-tree umap:umap-learn yaml:pyyaml zmq:pyzmq
    """
) | {"pkg_resources": WITH_PKG_RESOURCES, "distutils": "setuptools"}
# PyPI's projects whose module has their name, where conda has none, or something else.
_ONLY_ON_PYPI = frozenset(
    """
    auraloss axial-positional-embedding basicsr blosc brotli chex clearml colossalai controlnet-aux
    dgl dominate efficientnet-pytorch ema-pytorch encodec entmax facexlib fairseq fasttext gfpgan
    graphviz hyperpyyaml icecream igraph imutils insightface jamo julius kaldiio liger-kernel
    linear-attention-transformer lm-eval local-attention loralib matscipy mediapipe minigrid
    mir-eval mmcv mmdet mup neptune nerfacc nlpaug opacus pesq performer-pytorch pretrainedmodels
    ptflops pydantic-core pyloudnorm pypinyin pyrender pyspng pystoi pytorch-msssim
    pytorch-optimizer pytorchvideo pyworld rotary-embedding-torch schedulefree
    segmentation-models-pytorch seqeval smplx speechbrain supersuit swanlab tables
    tensorflow-datasets tianshou torch-cluster torch-optimizer torch-scatter torch-sparse
    torch-spline-conv torchao torchcodec torchnet torchtyping transformer-lens triton ultralytics
    vector-quantize-pytorch wget x-transformers xxhash
    """.split()  # noqa: SIM905
)


def package_of(module: str) -> str:
    """Return the requirement that provides a top-level module; empty if that is not known."""
    name = normalise(module)
    return _MODULES.get(module) or (name if name in SAME or name in _ONLY_ON_PYPI else "")
